from npuforge.cli import main

main(prog_name="npuforge")
