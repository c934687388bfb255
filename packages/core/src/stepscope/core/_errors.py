"""The exception that all of Stepscope's own errors derive from."""


class StepscopeError(Exception):
    """Stepscope cannot do what was asked. The message names the cause and what to do next."""
