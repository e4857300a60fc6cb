"""Writes the samples beside it, with PyTorch itself: the same tensors in each of its containers."""

from collections import OrderedDict
from pathlib import Path

import torch

whole = torch.arange(6.0).reshape(2, 3)
annotated = whole.clone()
annotated.note = "makes it pickle as a subclass would"
tensors = OrderedDict(
    whole=whole,
    tied=whole,
    transposed=whole.t(),
    row=whole[1],
    stepped=whole[:, ::2],
    repeated=whole[1].expand(2, 3),
    scalar=whole[1, 1],
    empty=torch.zeros(0, 3),
    parameter=torch.nn.Parameter(whole.clone()),
    annotated=annotated,
    mask=whole > 3,
    uint8=(whole * 50).byte(),
    step=7,
)
for name in ("int8", "float16", "bfloat16", "float64", "int16", "int32", "int64"):
    tensors[name] = (whole - 1).to(getattr(torch, name))

folder = Path(__file__).parent
torch.save(tensors, folder / "archive.pt")
torch.save(tensors, folder / "protocol-4.pt", pickle_protocol=4)
torch.save(tensors, folder / "legacy.pt", _use_new_zipfile_serialization=False)
