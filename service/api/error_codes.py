"""Every code that a problem document can hold, by status, for the OpenAPI document."""

from typing import NamedTuple


class Status(NamedTuple):
    meaning: str
    codes: str
    example: str
    """A message for the first code."""


STATUSES = {
    400: Status(
        "The body does not parse",
        """invalid_json invalid_form invalid_safetensors invalid_binary_data invalid_encoding
        incomplete_body not_onnx not_a_model damaged_model""",
        "The JSON is malformed at line 3, column 1. Remove the trailing comma.",
    ),
    401: Status(
        "A token is required", "missing_token invalid_token", "Send 'Authorization: Bearer TOKEN'."
    ),
    403: Status(
        "The request is not allowed",
        "foreign_host foreign_origin role_too_weak",
        "This service is not known as 'npu.example'. --allowed-host admits a name.",
    ),
    404: Status(
        "There is no such thing, or it is another client's",
        """unknown_model unknown_blob unknown_job unknown_device unknown_op unknown_node
        unknown_version unknown_token no_report not_found""",
        "There is no model '9f2c'.",
    ),
    405: Status(
        "The route does not take this method",
        "method_not_allowed",
        "PUT /compile: Method Not Allowed. See /openapi.json.",
    ),
    408: Status(
        "The body stopped arriving", "stalled", "Nothing arrived for 60 seconds (--stall-timeout)."
    ),
    409: Status(
        "The request conflicts with the present state",
        """damaged_model damaged_blob blob_in_use job_ended job_cancelled no_source builtin_op
        op_exists op_from_file op_in_use duplicate_builder plugin_failed""",
        'The stored model is damaged. Compile it again with "use_cache": false.',
    ),
    413: Status(
        "A size limit was reached",
        "body_limit storage_limit",
        "A body may have up to 4,096 bytes (--max-upload).",
    ),
    416: Status(
        "The Range header does not fit the file",
        "invalid_range",
        "The Range header is malformed, or lies beyond the file's end.",
    ),
    422: Status(
        "The request was understood, and is wrong. All its faults are listed together",
        # In paragraphs: the request, a graph, its options, a build, a run, a model file, an
        # export, a custom op.
        """invalid_field unknown_gear unknown_device unknown_library unknown_type sweep_size
        different_graph

        unknown_op unsupported_opset invalid_constant missing_tensor duplicate_tensor cycle
        no_outputs wrong_ports type_mismatch shape_mismatch unknown_attribute missing_attribute
        invalid_attribute missing_external_data too_many_nodes too_deep rank_too_high

        unknown_option invalid_option unknown_target unknown_engine unknown_pass unknown_node
        unknown_dimension unknown_input unbound_dimension invalid_device_id unmatched_override

        pin_refused no_engine too_many_streams too_large over_memory_budget plugin_failed
        time_limit memory_limit

        invalid_tensor missing_input no_gear needs_json unknown_output unsupported_datatype
        unsupported_extension placeholder_weights kernel_failed out_of_memory

        damaged_model unknown_format unknown_op_version no_gears bad_buffer bad_constant bad_kernel
        bad_reference bad_target bad_tensor bad_write broken_flow missing_event missing_output
        overlap deadlock unwritten

        not_exportable needs_data_file

        invalid_op invalid_name invalid_definition invalid_prototype recursive_op ambiguous_version
        no_unknown_op""",
        "options.max_streams: Input should be greater than or equal to 1.",
    ),
    429: Status(
        "Too much of your work is waiting. Try again after Retry-After",
        "queue_limit",
        "Too many of your jobs are waiting (--max-queued).",
    ),
    500: Status(
        "The service failed",
        "internal_error worker_died device_died",
        "This is a fault of ours, and not of your request. The service's log has the cause.",
    ),
    503: Status(
        "The service cannot do this now. Try again after Retry-After",
        "shutting_down no_worker no_healthy_device database_unavailable store_unavailable",
        "The service is stopping.",
    ),
    507: Status("The service is out of storage", "storage_full", "The disk is full."),
}
