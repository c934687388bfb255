"""What Stepscope knows of torch. Nothing here imports it before the script has.

Each private name has a test that fails if torch changes it.
"""
