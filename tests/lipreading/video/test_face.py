"""OpenCV 5, which has no Haar cascades, serves for all but finding a face."""

import runpy

import cv2
import pytest

from tinylip.lipreading.video import face


def test_without_cascades_the_module_loads_and_a_search_says_what_to_install(monkeypatch):
    monkeypatch.delattr(cv2, "CascadeClassifier")
    loaded_anew = runpy.run_path(face.__file__)
    with pytest.raises(ImportError, match="pip install 'opencv-python-headless<5'"):
        loaded_anew["_cascade"]()
