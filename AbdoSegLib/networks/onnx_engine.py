"""Runs a model's graph on the CPU with ONNX Runtime."""

import os
from functools import lru_cache

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.networks.model_file import StoredModel

# ONNX Runtime uploads usage events unless this is set before it initializes.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

# Older builds for Windows ignore the variable.
onnxruntime.disable_telemetry_events()

INVALID_GRAPH_ERRORS = (
    runtime_errors.Fail,
    runtime_errors.InvalidArgument,
    runtime_errors.InvalidGraph,
    runtime_errors.InvalidProtobuf,
)
LOG_FATAL_ONLY = 4


class OnnxEngine:
    def __init__(self, model: StoredModel) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = LOG_FATAL_ONLY
        options.intra_op_num_threads = get_thread_count()
        # Idle threads would otherwise spin on the cores that the next step needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # The session does not own these arrays, so they must outlive it.
        self._weights = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(array)
            for name, array in model.weights.items()
            if array.dtype.kind == "f"
        }
        options.add_external_initializers(list(self._weights), list(self._weights.values()))
        try:
            self._session = onnxruntime.InferenceSession(
                model.graph, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except INVALID_GRAPH_ERRORS as error:
            raise model.create_damage_error() from error

    def compute_logits(self, image: Array) -> Array:
        logits: Array = self._session.run(None, {"image": image})[0]
        return logits


@lru_cache(1)
def get_engine(model: StoredModel) -> OnnxEngine:
    return OnnxEngine(model)


def get_thread_count() -> int:
    """`OMP_NUM_THREADS`, or the cores of this process. 0 leaves the choice to ONNX Runtime."""
    if (requested := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
