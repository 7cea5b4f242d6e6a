"""Reads recordings in mono, at the model's rate: whole, window by window, or as features."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.core.files import checked_head
from fixturegen.core.port_names import LENGTHS, RATE, is_mask, marks_padding
from fixturegen.core.signature import Port
from fixturegen.core.structs import replace
from fixturegen.data.batches import Batch, Intake, mismatch, place_of, require_within
from fixturegen.data.files import import_extra
from fixturegen.data.fitting import fixed_batch, fixed_size, only_input, shaped, split_rows, stacked
from fixturegen.data.pretrained import Processor, feature_extractor, stated_steps
from fixturegen.tensors.arrays import Array


def read(paths: Sequence[str], intake: Intake) -> Iterator[Batch]:
    steps = stated_steps(intake.companions, "feature_extractor", "audio_processor")
    rate = _rate(paths, steps.get("sampling_rate"), intake)
    ports, extract = [port for port in intake.open_ports if _takes_waveform(port)], None
    if steps.keys() - {"sampling_rate"}:
        extract = feature_extractor(intake.companions)
        name, sample = next(iter(extract(np.zeros(rate, "f4"), sampling_rate=rate).items()))
        if sample.ndim > 2:  # features, unless the graph makes those itself
            ranked = [p for p in intake.open_ports if len(p.shape or ()) > 2 and not ports]
            if fitting := [p for p in intake.open_ports if p.name == name] or ranked:
                port = only_input(fitting, intake, paths[0], name)
                return _features(paths, rate, port, intake, extract)
            extract = None
    port = only_input(ports, intake, paths[0], "a waveform")
    return _waveforms(paths, rate, port, intake, extract)


def _features(
    paths: Sequence[str], rate: int, port: Port, intake: Intake, extract: Processor
) -> Iterator[Batch]:
    most = getattr(extract.inner, "n_samples", None)
    for rows, warnings in split_rows(paths[0], len(paths), fixed_batch(port, 2), intake):
        files, made = [paths[row] for row in rows], []
        for file in files:
            wave = _samples(file, rate, most and most + 1)
            made.append(extract(wave, sampling_rate=rate, return_attention_mask=True))
            if most and len(wave) > most:
                warnings.append(f"{place_of(file, '')} is cut to {most / rate:g} s")
        main, *others = made[0]
        ports = {main: port} | {p.name: p for p in intake.open_ports if p.name in others}
        arrays = {p: stacked(files, (each[key] for each in made)) for key, p in ports.items()}
        tensors = {p.name: shaped(extract.path, array, p, True) for p, array in arrays.items()}
        yield Batch(tensors, [place_of(file, "") for file in files], warnings=warnings)


def _waveforms(
    paths: Sequence[str], rate: int, port: Port, intake: Intake, extract: Processor | None
) -> Iterator[Batch]:
    window, steps = fixed_size(port, -1), intake.rule.steps or 1
    if intake.rule.steps and not window:
        problem = f'input "{port.name}" is {port}, so the size of a step\'s window is unknown'
        raise mismatch(problem, f"Set it, such as inputs.{port.name} = {{ shape = [1, 512] }}")

    def prepared(wave: Array) -> Array:
        if port.type == "int16":
            return np.asarray(np.rint(wave * 2**15).clip(-(2**15), 2**15 - 1))
        if extract and len(wave):
            return next(iter(extract(wave, sampling_rate=rate).values())).reshape(-1)
        return wave

    for rows, warnings in split_rows(paths[0], len(paths), fixed_batch(port, 1), intake):
        files = [paths[row] for row in rows]
        waves = [_samples(file, rate, window and window * steps + 1) for file in files]
        longest = max(map(len, waves))
        size = window or longest
        require_within(paths[0], 4 * size * len(waves), limits.DATA_BYTES, "bytes of samples")
        starts = range(0, min(longest, size * steps), size)
        if len(starts) < steps:
            warnings.append(f"the recording ends after {len(starts)} of {steps} steps")
        elif longest > size and not intake.rule.steps:
            warnings.append(f'input "{port.name}" takes {size:,} samples, so the rest is left out')
        windows = []
        for start in starts:
            parts = [prepared(wave[start : start + size]) for wave in waves]
            lengths = np.array([len(part) for part in parts])
            padded = np.stack([np.pad(part, (0, size - len(part))) for part in parts])
            tensors = {port.name: shaped(files[0], padded, port, True)}
            for other in intake.open_ports:
                if (values := _beside(other, lengths, size, rate)) is not None:
                    tensors[other.name] = shaped(files[0], values, other)
            spans = (f"{start / rate:.3f} s to {(start + n) / rate:.3f} s" for n in lengths)
            windows.append(Batch(tensors, list(map(place_of, files, spans))))
        yield replace(windows[0], warnings=warnings, windows=windows[1:])


def _beside(port: Port, lengths: Array, size: int, rate: int) -> Array | None:
    if RATE.search(port.name):
        return np.full([dim if isinstance(dim, int) else 1 for dim in port.shape or (1,)], rate)
    if LENGTHS.search(port.name) and not port.element.inexact:
        return lengths
    if is_mask(port.name) and len(port.shape or ()) == 2:
        return np.asarray((np.arange(size) < lengths[:, None]) != marks_padding(port.name), "u1")
    return None


def _takes_waveform(port: Port) -> bool:
    """[samples], [batch, samples] or [batch, 1, samples], of floats or of 16-bit PCM."""
    shape = (None, None) if port.shape is None else port.shape
    mono = len(shape) in (1, 2) or (len(shape) == 3 and fixed_size(port, 1) in (1, None))
    features = len(shape) == 3 and re.search("feat|mel|fbank|spec", port.name, re.I)
    sampled = port.element.kind == "float" or port.type == "int16"
    beside = is_mask(port.name) or RATE.search(port.name) or LENGTHS.search(port.name)
    return mono and sampled and shape[-1] != 1 and not features and not beside


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Any]]:
    """The recording, and the function that resamples."""
    purpose = f"Reading the recording {path}"
    soundfile, soxr = (import_extra(name, "audio", purpose) for name in ("soundfile", "soxr"))
    checked_head(path)
    try:
        with open(path, "rb") as file, soundfile.SoundFile(file) as sound:
            yield sound, soxr.resample
    except soundfile.LibsndfileError as error:
        problem = f"{path} is not a usable recording: {error.error_string}"
        raise Fault("invalid-data", problem, "Save it again as WAV, FLAC or MP3") from error


def _samples(path: str, rate: int, most: int | None) -> Array:
    """The first ones, from -1 to 1."""
    with _opened(path) as (sound, resample):
        own = sound.samplerate
        # A second more, so that the filter does not take the cut for the end.
        frames = min(sound.frames, most * own // rate + own if most else sound.frames)
        size = 4 * frames * max(sound.channels, -(-rate // own))
        require_within(path, size, limits.DATA_BYTES, "bytes of samples")
        wave: Array = sound.read(frames, "float32", always_2d=True).mean(axis=1)
    if not len(wave := wave if own == rate else resample(wave, own, rate)):
        raise Fault("invalid-data", f"{path} holds no samples", "Record it again")
    return wave[:most]


def _rate(paths: Sequence[str], stated: object, intake: Intake) -> int:
    """The model's if anything tells that, or else the one that the recordings share."""
    rules = (rule for name, rule in intake.rule.inputs.items() if RATE.search(name))
    values = [np.array(rule.values or rule.fill, object).reshape(-1)[0] for rule in rules]
    given = [int(v) for v in (*values, stated) if isinstance(v, int | float) and 1 <= v < 2**24]
    taken = given[:1] or intake.sample_rates()
    told = taken or any(map(RATE.search, intake.ports))
    rates: dict[int, str] = {}
    for path in (*paths, *(() if told else intake.neighbours)):
        with suppress(*(() if path in paths else (Fault,))), _opened(path) as (sound, _):
            rates.setdefault(sound.samplerate, path)
    if len(rates) > 1 and not taken:
        both = ", and ".join(f"{path} has {rate} Hz" for rate, path in rates.items())
        remedy = 'State it beside the model, in preprocessor_config.json: {"sampling_rate": 16000}'
        raise mismatch(f"{both}, but the model does not say which rate it takes", remedy)
    return max(rates) if max(rates) in taken or not taken else max(taken)
