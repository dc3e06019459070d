"""`npuforge completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that lets a shell complete commands, flags and files.

    \b
    npuforge completion bash >> ~/.bashrc
    npuforge completion zsh >> ~/.zshrc
    npuforge completion fish > ~/.config/fish/completions/npuforge.fish
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(ctx.find_root().command, {}, "npuforge", "_NPUFORGE_COMPLETE").source())
