"""The flags of Huawei's ATC, so that its command lines can be pasted after `npuforge compile`."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from npuforge.cli.flags import FILE, Command
from npuforge.cli.options import read_json_object

Shapes = dict[str, list[int]]

_PRECISIONS = {
    "precision_mode": {
        "force_fp16": "fp16",
        "must_keep_origin_dtype": "origin",
        "allow_mix_precision": "mixed",
        "allow_mix_precision_fp16": "mixed",
    },
    "precision_mode_v2": {"fp16": "fp16", "origin": "origin", "mixed_float16": "mixed"},
}
_HONOURED = {
    "soc_version": ("CHIP", "As --target."),
    "input_shape": ('"a:1,3,224,224;b:-1,4"', "Each -1 is filled by one of the next three."),
    "dynamic_batch_size": ("1,4,8", "A gear for each batch size."),
    "dynamic_image_size": ('"224,224;448,448"', "A gear for each height and width."),
    "dynamic_dims": ('"1,64;1,128"', "A gear for each group, which fills the -1s in order."),
    "precision_mode": ("MODE", f"One of {', '.join(_PRECISIONS['precision_mode'])}."),
    "precision_mode_v2": ("MODE", f"One of {', '.join(_PRECISIONS['precision_mode_v2'])}."),
    "out_nodes": ('"a;b"', "As --cut-at, with the names of tensors."),
}
_WITHOUT_EFFECT = {
    "framework": (["5"], "Only ONNX is read."),
    "mode": (["0"], "`npuforge convert` writes JSON, and `npuforge check` checks a model."),
    "input_format": (["NCHW", "NCDHW", "ND"], "An ONNX model's inputs keep their order."),
    "log": (["debug", "info", "warning", "error", "null"], ""),
}
"""The values that ask for what happens anyway, and what to say of any other."""
_REFUSED = {
    "insert_op_conf": "Image preprocessing on the chip (AIPP) is not modelled.",
    "input_fp16_nodes": "Inputs keep their types. Change them in the model.",
    "output_type": "Outputs keep their types. Change them in the model.",
    "keep_dtype": """Use --option 'node_precision={"NODE": "fp32"}'.""",
    "customize_dtypes": "Use the options node_precision and op_precision.",
    "fusion_switch_file": "Use --disable-pass.",
    "enable_single_stream": "Use --max-streams 1.",
    "input_shape_range": "Each gear has fixed shapes. Use --dynamic_dims.",
    "weight": "Only ONNX is read, which holds its weights.",
    "singleop": "Write the op as graph JSON.",
    **dict.fromkeys(
        ["op_select_implmode", "optypelist_for_implmode", "op_precision_mode"],
        "Each op has one implementation.",
    ),
    **dict.fromkeys(
        [
            "aicore_num", "auto_tune_mode", "buffer_optimize", "check_report",
            "compression_optimize_conf", "core_type", "debug_dir", "deterministic",
            "disable_reuse_memory", "display_model_info", "enable_compress_weight",
            "enable_small_channel", "external_weight", "host_env_cpu", "host_env_os",
            "is_input_adjust_hw_layout", "is_output_adjust_hw_layout", "mdl_bank_path", "om",
            "op_bank_path", "op_compiler_cache_dir", "op_compiler_cache_mode", "op_debug_level",
            "op_name_map", "sparsity", "virtual_type",
        ],
        "npuforge has nothing like it.",
    ),
}  # fmt: skip


class AtcOption(click.Option):
    """Listed under a heading of its own."""


class WithAtcSection(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        for heading, of_atc in ("Options", False), ("ATC's flags", True):
            records = (
                o.get_help_record(ctx) for o in options if isinstance(o, AtcOption) == of_atc
            )
            with formatter.section(heading):
                formatter.write_dl([record for record in records if record])


def atc_flags(command: Command) -> Command:
    """Goes below `compile_flags`. It adds to `options`, and may supply `file`."""

    @wraps(command)
    def translated(
        file: Path | None,
        model: Path | None,
        modify_mixlist: Path | None,
        output: Path | None,
        options: dict[str, Any],
        **arguments: Any,
    ) -> Any:
        flags = {name: arguments.pop(name) for name in _HONOURED}
        given = _options({name: text.strip(" \"'") for name, text in flags.items() if text})
        if modify_mixlist:
            given["mixed_precision_list"] = read_json_object(modify_mixlist)
        if twice := sorted(key for key in given if options.get(key, given[key]) != given[key]):
            raise click.UsageError(f"'{twice[0]}' is set by one of ATC's flags and by another.")
        if (file is None) == (model is None):
            raise click.UsageError("Name one model: as FILE, or with --model.")
        if model and output:
            # ATC takes a name without its ending, and makes the folder.
            output = output if output.suffix == ".npuf" else Path(f"{output}.npuf")
            output.parent.mkdir(parents=True, exist_ok=True)
        if model and "precision" not in options | given:
            note = "Keeping the model's types. For ATC's default, add --precision_mode force_fp16."
            click.echo(note, err=True)
        return command(file=file or model, output=output, options=options | given, **arguments)

    def flag(name: str, **how: Any) -> Callable[[Command], Command]:
        return click.option(f"--{name}", cls=AtcOption, **how)

    unseen: dict[str, Any] = {"hidden": True, "expose_value": False, "is_eager": True}
    flags = [
        flag("model", type=FILE, help="As FILE. --output then gains the ending .npuf."),
        *(flag(name, metavar=form, help=text) for name, (form, text) in _HONOURED.items()),
        flag("modify_mixlist", type=FILE, help="Changes to the lists of mixed precision."),
        *(flag(name, callback=_check, **unseen) for name in _WITHOUT_EFFECT),
        *(flag(n, callback=_check, is_flag=False, flag_value="", **unseen) for n in _REFUSED),
    ]
    decorated: Command = translated
    for each in reversed(flags):
        decorated = each(decorated)
    return decorated


def _check(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
    name = param.name or ""
    allowed, reason = _WITHOUT_EFFECT.get(name) or ([], _REFUSED[name])
    if value is not None and value.strip(" \"'").lower() not in map(str.lower, allowed):
        only = f" as {value}, only as {', '.join(allowed)}" if allowed else ""
        raise click.UsageError(f"ATC's --{name} is not honoured{only}. {reason}".rstrip())


def _options(flags: dict[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = _bindings(flags)
    if "soc_version" in flags:
        options["target"] = flags["soc_version"].lower()
    if name := _one_of(flags, *_PRECISIONS):
        if flags[name] not in _PRECISIONS[name]:
            modes = ", ".join(_PRECISIONS[name])
            raise click.UsageError(f"--{name} is not honoured as {flags[name]}, only as {modes}.")
        options["precision"] = _PRECISIONS[name][flags[name]]
    if "out_nodes" in flags:
        options["outputs"] = _parts(flags["out_nodes"], ";")
    return options


def _one_of(flags: dict[str, str], *names: str) -> str | None:
    given = [name for name in names if name in flags]
    if len(given) > 1:
        raise click.UsageError(f"--{given[0]} and --{given[1]} exclude each other.")
    return given[0] if given else None


def _parts(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator) if part.strip()]


def _sizes(text: str, flag: str, form: str = r"[0-9]{1,18}") -> list[int]:
    sizes = [size.strip() for size in text.removesuffix(",").split(",")] if text.strip() else []
    for size in sizes:
        if not re.fullmatch(form, size):
            hint = " Ranges are not honoured; use -1 and --dynamic_dims." if "~" in size else ""
            raise click.UsageError(f"--{flag}: '{size}' is not a size.{hint}")
    return list(map(int, sizes))


def parse_input_shape(text: str) -> Shapes:
    shapes: Shapes = {}
    for entry in _parts(text, ";"):
        name, _, sizes = (part.strip() for part in entry.rpartition(":"))
        if not name:
            raise click.UsageError(f"--input_shape: '{entry}' is not of the form NAME:1,3,224,224.")
        if name in shapes:
            raise click.UsageError(f"--input_shape gives '{name}' twice.")
        shapes[name] = _sizes(sizes, "input_shape", r"[0-9]{1,18}|-1")
    return shapes


def _bindings(flags: dict[str, str]) -> dict[str, Any]:
    shapes = parse_input_shape(flags.get("input_shape", ""))
    fixed = {name: shape for name, shape in shapes.items() if -1 not in shape}
    varying = {name: shape for name, shape in shapes.items() if -1 in shape}
    options: dict[str, Any] = {"shapes": fixed} if fixed else {}
    flag = _one_of(flags, "dynamic_batch_size", "dynamic_image_size", "dynamic_dims")
    if flag and not varying:
        raise click.UsageError(f"--{flag} needs an --input_shape with -1 for what it fills.")
    if varying and not flag:
        raise click.UsageError(
            f"--input_shape leaves a size of '{next(iter(varying))}' open. List the sizes to build "
            "for, with --dynamic_batch_size or --dynamic_dims."
        )
    if flag:
        groups = _parts(flags[flag], "," if flag == "dynamic_batch_size" else ";")
        if not groups:
            raise click.UsageError(f"--{flag} lists no sizes.")
        options["gears"] = [_filled(varying, _sizes(group, flag), flag) for group in groups]
    return options


def _filled(shapes: Shapes, group: list[int], flag: str) -> Shapes:
    """A group of --dynamic_dims is for all inputs together; the others' are for each input."""
    counts = [shape.count(-1) for shape in shapes.values()]
    together = flag == "dynamic_dims"
    for count in [sum(counts)] if together else counts:
        if count != len(group):
            raise click.UsageError(
                f"--{flag} gives {len(group)} sizes in {','.join(map(str, group))}, for {count} "
                "times -1 in --input_shape."
            )
    sizes = iter(group if together else group * len(shapes))
    return {name: [next(sizes) if d == -1 else d for d in shape] for name, shape in shapes.items()}
