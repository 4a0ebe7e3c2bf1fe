from palmtop.cli import main

main(prog_name="palmtop")
