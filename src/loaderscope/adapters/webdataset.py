"""What loaderscope knows of WebDataset's pipelines. A WebLoader is one whose first stage is a DataLoader."""

from __future__ import annotations

import sys

STAGES = "pipeline"


def stages(value: object) -> list[object]:
    """Empty for anything but a pipeline."""
    pipeline = getattr(sys.modules.get("webdataset"), "DataPipeline", None)
    return list(vars(value).get(STAGES) or ()) if pipeline in type(value).__mro__ else []
