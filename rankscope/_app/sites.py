"""Applies a site's settings to a store, in place of those that its runs were recorded with."""

from dataclasses import replace
from pathlib import Path

import msgspec

from rankscope._analysis.advice.validation import validate
from rankscope._pipeline.campaign import sites
from rankscope._pipeline.store.reader import Store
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
    """Return the store with the site's advice, link rate and peaks. Its file stays as it is."""
    stated = {"link_gb_s": site.link_gb_s, "peaks": site.peaks.model_dump(exclude_none=True)}
    facts = {key: value for key, value in stated.items() if value}
    facts["advice"] = site.advice.as_data()
    runs = [replace(run, info=msgspec.structs.replace(run.info, **facts)) for run in store.runs]
    return Store(store.path, store.manifest, runs)
