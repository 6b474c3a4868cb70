"""Tools for studying backpropagation. None costs anything while it is not in use."""

from tinylip.study.anomaly import AnomalyError, detect_anomaly
from tinylip.study.check import Report, gradcheck
from tinylip.study.drawing import draw
from tinylip.study.explanation import Explanation, explain
from tinylip.study.flow import Flow, Saliency, flow_by_layer, flow_by_time, saliency
from tinylip.study.profiler import Profile, profile

__all__ = [
    "AnomalyError",
    "Explanation",
    "Flow",
    "Profile",
    "Report",
    "Saliency",
    "detect_anomaly",
    "draw",
    "explain",
    "flow_by_layer",
    "flow_by_time",
    "gradcheck",
    "profile",
    "saliency",
]
