"""Applies a site's settings to a store, in place of those that its runs were recorded with."""

from dataclasses import replace
from pathlib import Path

import msgspec

from rankscope._analysis.advice.validation import validate
from rankscope._pipeline.campaign import sites
from rankscope._pipeline.store.reader import Store
from rankscope._pipeline.store.schema import NCCL_TESTS, RunInfo, Sweep
from rankscope.errors import RankscopeError


def load_site(name: str) -> sites.Site:
    """Load and check the site that --site names."""
    try:
        site = sites.load(sites.find(name, Path()))
    except ValueError as error:
        raise RankscopeError(f"--site: {error}") from error
    validate(site.advice.as_data(), site.name)
    return site


def at_site(store: Store, site: sites.Site) -> Store:
    """Return the store with the site's advice, network and peaks. Its file stays as it is."""
    sweeps = site.sweeps()
    runs = [replace(run, info=_at_site(run.info, site, sweeps)) for run in store.runs]
    return Store(store.path, store.manifest, runs)


def _at_site(info: RunInfo, site: sites.Site, sweeps: list[Sweep]) -> RunInfo:
    per_node = info.ranks // info.nodes if info.ranks and info.nodes else site.gpus
    return msgspec.structs.replace(
        info,
        link_gb_s=site.usable_link_gb_s(per_node) or info.link_gb_s,
        sweeps=sweeps if sweeps and info.profiler != NCCL_TESTS else info.sweeps,
        peaks=site.peaks.model_dump(exclude_none=True) or info.peaks,
        advice=site.advice.as_data(),
        charge_per_node_hour=site.charge_per_node_hour or info.charge_per_node_hour,
        charge_unit=site.charge_unit if site.charge_per_node_hour else info.charge_unit,
    )
