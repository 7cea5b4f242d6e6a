"""Reads recordings as mono waveforms: whole, or window by window. Nothing is resampled."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from fixturegen.core import limits
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, missing_extra
from fixturegen.core.port_names import LENGTHS, RATE
from fixturegen.core.signature import Port
from fixturegen.inputs.batches import (
    Batch,
    Intake,
    deal,
    fixed_batch,
    fixed_size,
    mismatch,
    only_input,
    place_of,
    require_within,
    shaped,
)
from fixturegen.inputs.exact import Misfit, from_numpy
from fixturegen.inputs.files import read_settings
from fixturegen.inputs.kinds import PREPROCESSOR
from fixturegen.store.heads import checked_head
from fixturegen.tensors.arrays import Array, dtype_of, from_array


def read(paths: Sequence[str], intake: Intake) -> Iterator[Batch]:
    ports = [port for port in intake.open_ports if _takes_waveform(port)]
    port = only_input(ports, intake, paths[0], "a waveform")
    window, steps = fixed_size(port, -1), intake.rule.steps or 1
    if intake.rule.steps and not window:
        raise mismatch(
            f'input "{port.name}" is {port}, so the size of a step\'s window is unknown',
            f"Set it in the [[model]] rule, such as inputs.{port.name} = {{ shape = [1, 512] }}",
        )
    for rows, warnings in deal(paths[0], len(paths), fixed_batch(port, 1), intake):
        files = [paths[row] for row in rows]
        clips = [_clip(file, port, window and window * steps + 1) for file in files]
        rate = _rate(files, [rate for _, rate in clips], intake)
        waves = [wave for wave, _ in clips]
        longest = max(map(len, waves))
        size = window or longest
        starts = range(0, min(longest, size * steps), size)
        if len(starts) < steps:
            warnings.append(f"the recording ends after {len(starts)} of {steps} steps")
        elif longest > size and not intake.rule.steps:
            warnings.append(f'input "{port.name}" takes {size:,} samples, so the rest is left out')
        first, *later = (
            _window(
                files,
                [wave[start : start + size] for wave in waves],
                start,
                size,
                rate,
                port,
                intake,
            )
            for start in starts
        )
        yield replace(first, warnings=warnings, windows=later)


def _takes_waveform(port: Port) -> bool:
    """[samples], [batch, samples] or [batch, 1, samples], of floats or of 16-bit PCM."""
    shape = (None, None) if port.shape is None else port.shape
    mono = len(shape) in (1, 2) or (len(shape) == 3 and fixed_size(port, 1) in (1, None))
    features = len(shape) == 3 and re.search("feat|mel|fbank|spec", port.name, re.I)
    sampled = port.element.kind == "float" or port.type == "int16"
    beside = "mask" in port.name or RATE.search(port.name) or LENGTHS.search(port.name)
    return mono and sampled and shape[-1] != 1 and not features and not beside


def _clip(path: str, port: Port, most: int | None) -> tuple[Array, int]:
    """The first samples, from -1 to 1 unless the input takes PCM, and their rate."""
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise missing_extra("audio", f"Reading the recording {path}") from error
    checked_head(path)
    try:
        with open(path, "rb") as file, soundfile.SoundFile(file) as sound:
            frames = min(sound.frames, most or sound.frames)
            require_within(path, 4 * frames * sound.channels, limits.DATA_BYTES, "bytes of samples")
            wave, rate = (
                sound.read(frames, "float32", always_2d=True).mean(axis=1),
                sound.samplerate,
            )
    except soundfile.LibsndfileError as error:
        problem = f"{path} is not a usable recording: {error.error_string}"
        raise Fault("invalid-data", problem, "Save it again as WAV or FLAC") from error
    if not len(wave):
        raise Fault("invalid-data", f"{path} holds no samples", "Record it again")
    return np.rint(wave * 2**15).clip(-(2**15), 2**15 - 1) if port.type == "int16" else wave, rate


def _rate(paths: Sequence[str], rates: Sequence[int], intake: Intake) -> int:
    """The one rate of these recordings, which must be the model's if anything tells that."""
    config = intake.companions.get(PREPROCESSOR)
    rules = (rule for name, rule in intake.rule.inputs.items() if RATE.search(name))
    values = (np.array(rule.values or rule.fill, object).reshape(-1)[0] for rule in rules)
    ruled = [int(value) for value in values if isinstance(value, int | float) and value < 2**31]
    stated = read_settings(config).get("sampling_rate")
    taken = ruled or ([stated] if stated else intake.sample_rates())
    for path, rate in zip(paths, rates, strict=True):
        if taken and rate not in taken:
            remedy = "Resample the recording"
            if not ruled and not stated and any(map(RATE.search, intake.ports)):
                remedy += ". If the model takes this rate too, set its rate input in `inputs`"
            takes = " or ".join(map(str, taken))
            raise mismatch(
                f"{path} has a rate of {rate} Hz, but the model takes {takes} Hz", remedy
            )
        if rate != rates[0]:
            problem = (
                f"{path} has a rate of {rate} Hz, but {paths[0]} in its batch has {rates[0]} Hz"
            )
            raise mismatch(problem, "Resample one of them")
    return rates[0]


def _window(
    paths: Sequence[str],
    waves: Sequence[Array],
    start: int,
    size: int,
    rate: int,
    port: Port,
    intake: Intake,
) -> Batch:
    require_within(paths[0], 4 * size * len(waves), limits.DATA_BYTES, "bytes of samples")
    settings = read_settings(intake.companions.get(PREPROCESSOR))
    if settings.get("do_normalize") and port.type != "int16":  # as wav2vec 2.0 was trained
        waves = [(w - w.mean()) / np.sqrt(w.var() + 1e-7) if len(w) else w for w in waves]
    padded = np.stack([np.pad(wave, (0, size - len(wave))) for wave in waves])
    lengths = np.array([len(wave) for wave in waves])
    tensors = {port.name: shaped(paths[0], padded.astype(dtype_of(port.element)), port)}
    for other in intake.open_ports:
        element, rank = other.element, len(other.shape or ())
        try:
            if RATE.search(other.name):
                shape = [dim if isinstance(dim, int) else 1 for dim in other.shape or ()]
                tensors[other.name] = from_array(from_numpy(np.full(shape, rate), element))
            elif LENGTHS.search(other.name) and not element.inexact:
                tensors[other.name] = shaped(paths[0], from_numpy(lengths, element), other)
            elif "mask" in other.name and rank == 2:
                heard = (np.arange(size) < lengths[:, None]) != ("pad" in other.name)
                tensors[other.name] = shaped(paths[0], heard.astype(dtype_of(element)), other)
        except Misfit as misfit:
            problem = f'{paths[0]} does not fit input "{other.name}": {misfit.problem}'
            raise mismatch(problem, "Set that input in `inputs`") from None
    spans = (f"{start / rate:.3f} s to {(start + length) / rate:.3f} s" for length in lengths)
    return Batch(tensors, [place_of(path, span) for path, span in zip(paths, spans, strict=True)])
