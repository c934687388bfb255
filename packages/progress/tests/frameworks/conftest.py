import warnings

with warnings.catch_warnings():
    # ignite imports parts of torch that use what torch itself has deprecated.
    warnings.simplefilter("ignore", DeprecationWarning)
    import ignite  # noqa: F401
