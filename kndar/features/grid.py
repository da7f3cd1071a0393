"""An import path that third-party plugins rely on. New plugins import from `kndar.plugin_api`."""

from kndar.core.grid import resample

__all__ = ["resample"]
