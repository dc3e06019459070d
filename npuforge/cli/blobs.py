"""`npuforge blobs`."""

import click

from npuforge.cli.flags import connect, service_flags
from npuforge.cli.output import in_bytes, print_json, print_records, say, wants_json
from npuforge.errors import Refused


@click.group()
def blobs() -> None:
    """The files that you have uploaded. They count against your storage until they expire.

    \b
    npuforge blobs list
    npuforge blobs prune
    """


@blobs.command("list")
@service_flags
def list_blobs() -> None:
    """List your blobs."""
    with connect() as client:
        found = client.blobs()
    print_records("blobs", found, ["digest", "size"])


@blobs.command()
@click.argument("digests", metavar="DIGEST...", nargs=-1, required=True)
@service_flags
def delete(digests: tuple[str, ...]) -> None:
    """Give up blobs that none of your models needs."""
    with connect() as client:
        for digest in digests:
            client.delete_blob(digest)


@blobs.command()
@service_flags
def prune() -> None:
    """Give up every blob that none of your models or jobs needs."""
    gone = []
    with connect() as client:
        for blob in client.blobs():
            try:
                client.delete_blob(blob["digest"])
                gone.append(blob)
            except Refused as refusal:
                # An admin's list holds other clients' blobs too.
                if refusal.codes.isdisjoint({"blob_in_use", "unknown_blob"}):
                    raise
    if wants_json():
        print_json({"blobs": gone})
    else:
        say(f"Blobs deleted: {len(gone)}, with {in_bytes(sum(blob['size'] for blob in gone))}")
