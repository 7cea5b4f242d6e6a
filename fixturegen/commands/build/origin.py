"""Tells which of OUT's zoos a build is of, and so which fixtures and settings are its own."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from fixturegen.commands.build.options import Options, flags_hash
from fixturegen.config.load import find_config, lies_inside, require_trusted, zoo_config
from fixturegen.config.lookup import Config
from fixturegen.config.rules import BuildTable
from fixturegen.core.errors import Fault, UsageError
from fixturegen.core.structs import replace
from fixturegen.protocols import DEFAULT, NAMES
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import Manifest
from fixturegen.store.origins import FILE_NAME, Origin, existing_path, read_origins, stored_path
from fixturegen.zoo.found import ZooModel


class KnownZoo(Struct):
    """What OUT knows of the zoo that is being built."""

    zoo: str
    out: str
    origins: list[Origin]
    number: int
    """Its place among them."""

    @classmethod
    def find(
        cls,
        zoo: str,
        out: str,
        built: Mapping[str, Manifest],
        walk: Callable[[], list[ZooModel]],
        cache: StatCache,
        check: bool,
    ) -> "KnownZoo":
        """A zoo is known by its path or, once it has left that, by its models."""
        origins = read_origins(out)
        owned: dict[int, dict[str, Manifest]] = {}
        for name, manifest in built.items():
            if manifest.intact or manifest.zoo < max(len(origins), 1):
                owned.setdefault(manifest.zoo, {})[name] = manifest
        for number in range(len(origins), max(owned, default=-1) + 1):
            origins.append(Origin(settings=_settings_of(owned.get(number, {}).values())))
        places = [existing_path(out, origin.zoo) for origin in origins]
        for number, place in enumerate(places):
            if place and os.path.samefile(place, zoo):
                return cls(zoo, out, origins, number)
        models = {model.id: model for model in walk()} if owned else {}
        for number, place in enumerate(places):
            # --check may be given a copy, as it can harm nothing.
            if number in owned and (check or not place) and _fit(zoo, models, owned[number], cache):
                return cls(zoo, out, origins, number)
        number = min(set(range(len(origins) + 1)) - owned.keys())
        origins[number : number + 1] = [Origin(settings=origins[0].settings if origins else {})]
        return cls(zoo, out, origins, number)

    @property
    def settings(self) -> BuildTable:
        try:
            return msgspec.convert(self.origins[self.number].settings, BuildTable)
        except msgspec.ValidationError as error:
            problem = f"{os.path.join(self.out, FILE_NAME)} is damaged: {error}"
            raise UsageError("invalid-config", problem, "Mend it, or delete it") from error

    def config(self, given: str | None, allow_library: bool) -> Config:
        """The given one, else the one given before, else one that is found, or was before."""
        origin = self.origins[self.number]
        path = given if given is not None else existing_path(self.out, origin.config)
        config = zoo_config(path, self.zoo)
        if not config.path and (path := existing_path(self.out, origin.found_config)):
            config = find_config(path)
        if not allow_library:
            require_trusted(config, self.zoo)
            if path and given is None:  # nor must a downloaded tree run its own code
                require_trusted(config, self.out)
        return config

    def lost_config(self, config: Config) -> list[str]:
        """A warning, as the rules that shaped the fixtures would else lapse unnoticed."""
        origin = self.origins[self.number]
        if config.path or not (stored := origin.config or origin.found_config):
            return []
        return [f"{self.out} was built under {stored} (from there), which is gone. Give --config"]

    def updated(self, given: str | None, config: Config, options: Options) -> list[Origin]:
        """With this run's zoo, config and settings. A run on a part changes none for the whole."""
        old = self.origins[self.number]
        new = Origin(stored_path(self.out, self.zoo), settings=options.settings)
        path = config.path and stored_path(self.out, config.path)
        if config.path and (given is not None or path == old.config):
            new = replace(new, config=path)
        elif config.path and not lies_inside(config.path, self.zoo):
            new = replace(new, found_config=path)
        if options.only and old.zoo:
            new = replace(old, zoo=new.zoo)
        elif options.only and old.settings:
            new = replace(new, settings=old.settings)
        return [new if number == self.number else each for number, each in enumerate(self.origins)]

    def name_of(self, number: int) -> str:
        """Another zoo of OUT, for a message."""
        stored = self.origins[number].zoo if number < len(self.origins) else None
        return existing_path(self.out, stored) or stored or "another zoo"


def _fit(
    zoo: str, models: Mapping[str, ZooModel], built: Mapping[str, Manifest], cache: StatCache
) -> bool:
    """Whether it has all of these models, or is a folder of models with the very file of one."""
    if built.keys() <= models.keys():
        return True
    for name in built.keys() & models.keys():
        path = models[name].archive or models[name].path
        if os.path.isdir(zoo) and name != os.path.basename(os.path.abspath(zoo)):
            with suppress(Fault):
                if cache.hash(path) in built[name].sources.values():
                    return True
    return False


def _settings_of(manifests: Collection[Manifest]) -> dict[str, list[str] | bool]:
    """Those that the files show, for a tree that has stored none."""
    records = [record for manifest in manifests for record in manifest.cases.values()]
    sent = [exchange for record in records for exchange in record.exchanges]
    hashes = {record.settings.get("flags") for record in records}
    negative = any(exchange.negative for exchange in sent)
    formats = [name for name in NAMES if any(exchange.format == name for exchange in sent)]
    settings: dict[str, list[str] | bool] = {
        "negative": negative,
        "scalars_as_1d": flags_hash(formats, negative, True) in hashes,
        "copy_model": any(manifest.copies for manifest in manifests),
    }
    if formats and hashes != {flags_hash([DEFAULT], negative, False)}:
        settings["formats"] = formats
    return settings
