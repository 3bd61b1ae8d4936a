"""Caption photos and camera frames from an exported bundle, without PyTorch."""

from runtime.captioner import Captioner
from runtime.errors import BackendError, BundleError, EdgecapError, ImageError, ModelError
from runtime.result import Caption

__version__ = "0.3.0"
__all__ = ["BackendError", "BundleError", "Caption", "Captioner", "EdgecapError", "ImageError", "ModelError"]
