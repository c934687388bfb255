"""`python -m stepscope.docs` is the `stepscope-docs` command."""

from stepscope.docs._cli import main

if __name__ == "__main__":
    main(prog_name="stepscope-docs")
