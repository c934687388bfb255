"""Options that hold for one part of a program, and for nothing beyond it."""

from stepscope.options._bind import bind
from stepscope.options._errors import OptionError
from stepscope.options._explanation import Explanation, Setting
from stepscope.options._registry import REGISTRY, Option
from stepscope.options._scope import OptionsScope

__all__ = ["REGISTRY", "Explanation", "Option", "OptionError", "OptionsScope", "Setting", "bind"]
