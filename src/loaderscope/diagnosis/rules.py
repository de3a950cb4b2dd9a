from __future__ import annotations

from loaderscope.diagnosis.forecast import Forecast


def judge(evidence):
    return [], [], Forecast()
