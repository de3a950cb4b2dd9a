import multiprocessing

import pytest
import torch
from fixes.samples import Holder, as_list, global_draws, loader_over, paths, read, reseed
from torch.utils.data import DataLoader

import loaderscope
from loaderscope.fixes import api, automatic
from loaderscope.fixes.loaders import inner_loader, rebuild
from loaderscope.fixes.registry import CATALOGUE, FixSpec, parse
from loaderscope.model.errors import UsageError


class Labelled(DataLoader):
    def __init__(self, label):
        super().__init__(Holder(items=range(32)), batch_size=4, shuffle=True, collate_fn=as_list)
        self.label = label


def test_fix_returns_a_new_loader_with_the_same_parts():
    generator = torch.Generator()
    loader = loader_over(Holder(items=paths()), shuffle=True, generator=generator, worker_init_fn=reseed)
    fixed = loaderscope.fix(loader, "workers=1,prefetch=3", "persistent-workers", "pack-lists", "limit-threads")
    assert (fixed.num_workers, fixed.prefetch_factor, fixed.persistent_workers) == (1, 3, True)
    assert (loader.num_workers, loader.prefetch_factor, loader.persistent_workers) == (2, 2, False)
    for part in ("dataset", "sampler", "batch_sampler", "collate_fn", "worker_init_fn", "generator"):
        assert getattr(fixed, part) is getattr(loader, part)


def test_a_subclass_is_rebuilt_without_calling_its_constructor():
    loader = Labelled("train")
    fixed = loaderscope.fix(loader, "workers=2", "start-method=fork")
    assert (type(fixed), fixed.label) == (Labelled, "train") and read(fixed) == read(loader)
    assert read(loaderscope.fix(fixed, "workers=0")) == read(loader)


def test_a_rebuilt_loader_does_not_share_persistent_workers():
    loader = loader_over(Holder(global_draws, 2), workers=1, persistent_workers=True)
    first = read(loader)[0][0]
    assert read(rebuild(loader))[0][0] != first == read(loader)[0][0]


def test_accelerates_loaders():
    from accelerate import PartialState
    from accelerate.data_loader import prepare_data_loader

    PartialState(cpu=True)
    for dispatch in (False, True):
        plain = DataLoader(Holder(items=torch.arange(32)), batch_size=4)
        loader = prepare_data_loader(plain, torch.device("cpu"), put_on_device=True, dispatch_batches=dispatch)
        fixed = loaderscope.fix(loader, "workers=1", "start-method=fork", "recycle-workers=3")
        assert (type(fixed), fixed.num_workers, loader.num_workers) == (type(loader), 1, 0)
        assert read(fixed) == list(range(32))
    recycling = loaderscope.fix(loader_over(Holder(global_draws), workers=1, batch_size=4), "recycle-workers=4")
    assert len({pid for pid, *_ in read(prepare_data_loader(recycling))}) == 2


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_torchdatas_loader():
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = StatefulDataLoader(Holder(items=paths()), batch_size=4, collate_fn=as_list)
    loader.state_dict()
    fixed = api.apply(loader, parse("workers=1,start-method=fork,pack-lists,recycle-workers"))
    assert [outcome.applied for outcome in fixed.outcomes][2:] == [True, False]
    assert read(fixed.loader) == paths(32) and fixed.loader.state_dict()


def test_webdatasets_loader():
    import webdataset

    loader = webdataset.WebLoader(Holder(items=range(32)), batch_size=4, collate_fn=as_list).map(sum)
    fixed = loaderscope.fix(loader, "workers=1", "start-method=fork")
    assert (inner_loader(fixed).num_workers, inner_loader(loader).num_workers) == (1, 0)
    assert list(fixed) == list(loader) == [sum(range(start, start + 4)) for start in range(0, 32, 4)]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ((Holder(),), "Name each fix"),
        ((Holder(), ["pack-lists"]), "Name each fix"),
        ((None, "pack-lists"), "Pass a DataLoader or a dataset"),
        (("pack-lists", "trim-heap"), "Pass a DataLoader or a dataset"),
        ((Holder(), "workers=2"), "Pass its DataLoader"),
    ],
)
def test_wrong_usage_names_the_remedy(arguments, remedy):
    with pytest.raises(UsageError, match=remedy):
        loaderscope.fix(*arguments)


def test_every_fix_either_applies_or_says_why_not_and_asking_changes_nothing():
    dataset = Holder(items=paths())
    loader, method = DataLoader(dataset), multiprocessing.get_start_method(allow_none=True)
    before = dict(vars(dataset)), dict(vars(loader))
    arguments = {"workers": "1", "prefetch": "1", "start-method": "spawn"}
    reasons = {name: api.obstacle(loader, FixSpec(name, arguments.get(name))) for name in CATALOGUE}
    assert {name for name, reason in reasons.items() if reason is None} == {"workers", "trim-heap", "drop-cache"}
    assert (vars(dataset), vars(loader)) == before and multiprocessing.get_start_method(allow_none=True) == method


def test_a_job_is_fixed_in_place_with_one_line_per_fix(capsys):
    dataset = Holder(items=paths())
    for loader in (loader_over(dataset, workers=0), loader_over(dataset, workers=0)):
        automatic.apply_in_place(loader, "pack-lists,bound-stream,workers=1,start-method=fork")
        assert loader.num_workers == 1 and read(loader) == paths(32)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 8
    assert lines[2].startswith("loaderscope: pack-lists: Packed dataset.items: 6,000 items")
    assert lines[6] == "loaderscope: pack-lists: Skipped. Already packed: dataset.items."


def test_a_name_that_only_another_loader_has_does_not_stop_the_job(capsys):
    automatic.apply_in_place(loader_over(Holder()), "pack-lists=dataset.annotations")
    assert "Skipped. The dataset Holder has no large container" in capsys.readouterr().err


class ByEpoch(Holder):
    def set_epoch(self, epoch):
        self.epoch = epoch


def test_only_a_setting_that_would_lose_a_change_is_in_doubt():
    assert "between epochs" in api.doubt(loader_over(ByEpoch()), parse("prefetch=1,persistent-workers"))
    assert api.doubt(loader_over(ByEpoch(), persistent_workers=True), parse("persistent-workers")) is None
    assert api.doubt(loader_over(ByEpoch()), parse("pack-lists,start-method=fork")) is None
