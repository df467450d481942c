"""`python -m AbdoSegLib` is the `abdoseg` command."""

from AbdoSegLib.cli.main import run_program

if __name__ == "__main__":
    run_program()
