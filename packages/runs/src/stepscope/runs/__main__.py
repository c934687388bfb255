"""`python -m stepscope.runs`, which is the `stepscope` command."""

from stepscope.runs._cli import main

if __name__ == "__main__":
    main()
