"""Fitting either network to one target, and checking its exported graph."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from vsensor.engine.cnn import Request, predict
from vsensor.engine.results import Floats, Integers
from vsensor.errors import VsensorError
from vsensor.models.card import Network
from vsensor.models.sessions import open_graph
from vsensor_training.dataset import HELD_OUT, Dataset, whole_windows
from vsensor_training.networks import onnx_graph  # noqa: F401 - so that a missing onnx is found before the fit.
from vsensor_training.networks.backend import keras
from vsensor_training.networks.backend import tensorflow as tf
from vsensor_training.networks.design import Design, Examples, Schedule
from vsensor_training.windows import padded

EXPORT_TOLERANCE = 1e-5
_CHECK_ROWS = 1000
_STEPS_PER_CHECK = 250
_MAX_VALIDATION = 8192
_MIN_EXAMPLES = 500


def fit_network(
    design: Design,
    dataset: Dataset,
    target: int,
    references: Sequence[int],
    schedule: Schedule,
    seed: int,
    advance: Callable[[float], None],
) -> tuple[Network, bytes]:
    """The network's part of the card, and its graph. `advance` is told the share of the steps taken."""
    signals, lookahead = dataset.signals([*references, target]).astype(np.float32), max(design.lookahead, 0)
    whole = whole_windows(np.isnan(signals), design.history, lookahead)
    signals = np.nan_to_num(signals)
    seen = whole & (dataset.folds != HELD_OUT)
    if seen.sum() < _MIN_EXAMPLES:
        raise dataset.too_little(f"{seen.sum()} rows have the network's whole window, and it needs {_MIN_EXAMPLES}")
    examples = design.examples(signals[:, :-1], signals[:, -1], seen)

    # Three folds teach, the fourth says when to stop, and the last gives the score.
    roles = np.maximum(dataset.folds - (HELD_OUT - 2), 0)
    unmixed = whole & (roles == np.roll(roles, -examples.output_rows[-1]))
    training, validation, held_out = parts = [np.flatnonzero(unmixed & (roles == role)) for role in range(3)]
    if (fewest := min(map(len, parts))) < _MIN_EXAMPLES // 10:
        raise dataset.too_little(f"one of the folds has only {fewest} rows with the network's whole window")

    keras.utils.set_random_seed(seed)
    model = design.build(len(references))
    validation = validation[:: len(validation) // _MAX_VALIDATION + 1]
    steps_run = _optimise(model, examples, training, validation, schedule, np.random.default_rng(seed), advance)
    truth = signals[held_out[:, None] + examples.output_rows, -1]
    misses = _keras_estimates(model, examples, held_out) - truth
    if not np.isfinite(misses).all():
        raise VsensorError(f"The network for {dataset.names[target]!r} diverged. Lower --learning-rate.")
    network = Network(
        target=dataset.names[target],
        references=[dataset.names[column] for column in references],
        history=design.history,
        lookahead=design.lookahead,
        wavelet=design.wavelet,
        hyperparameters=design.hyperparameters | {k: v for k, v in asdict(schedule).items() if v is not None},
        scaling={"offset": examples.offset.tolist(), "scale": examples.scale.tolist()},
        steps_run=steps_run,
        export_error=0,
        held_out_nrmse=_rms(misses) / max(float(truth.std()), 1e-12),
    )
    graph = design.export(model, examples)
    error = export_error(network, graph, model, examples, signals, dataset.rate_hz)
    return network.model_copy(update={"export_error": error}), graph


def export_error(
    network: Network, graph: bytes, model: Any, examples: Examples, signals: Floats, rate_hz: float
) -> float:
    """Run the graph as the service does, on the target's strongest stretch, and refuse it if it is not Keras.

    Returns the RMS difference over the target's RMS.
    """
    width, margin = len(examples.output_rows), network.history + abs(network.lookahead) + 1
    last = max(len(signals) - margin - _CHECK_ROWS, 0)
    start = int(np.clip(np.abs(signals[:, -1]).argmax() - _CHECK_ROWS // 2, min(margin, last), last)) // width * width
    start = max(start, -min(examples.input_rows))
    rows = np.arange(start, min(start + _CHECK_ROWS, len(signals) - width - max(examples.input_rows)), width)
    expected = _keras_estimates(model, examples, rows).ravel()
    block = padded(signals[:, :-1], network.history, margin)[start:][
        : network.history + len(expected) + network.lookahead
    ]
    served = predict(network, open_graph(graph), rate_hz, [Request(start, block)])[0]
    # Changing the inputs' last bits shows float32's own rounding, which a long fit's large weights can amplify.
    nudged = _keras_estimates(model, replace(examples, inputs=examples.inputs * np.float32(1 + 2**-22)), rows).ravel()
    size = _rms(signals[start : start + len(expected), -1])
    error, limit = _rms(served - expected) / size, max(EXPORT_TOLERANCE, 3 * _rms(nudged - expected) / size)
    if not error <= limit:
        raise VsensorError(
            f"The exported graph for {network.target!r} differs from Keras by {error:.1e} of the signal's RMS, "
            f"past the limit of {limit:.1e}, so no bundle was written."
        )
    return error


def _optimise(
    model: Any,
    examples: Examples,
    training: Integers,
    validation: Integers,
    schedule: Schedule,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> int:
    """Leave the model with the weights that did best on the validation rows. Returns the steps taken."""
    inputs, outputs = tf.constant(examples.inputs, tf.float32), tf.constant(examples.outputs, tf.float32)
    # Signals scaled by their peak give gradients so small that Adam's usual epsilon would swamp them.
    rate = keras.optimizers.schedules.CosineDecay(schedule.learning_rate, schedule.steps)
    optimiser = keras.optimizers.Adam(rate, epsilon=1e-10)
    optimiser.build(model.trainable_variables)

    def loss(rows: Any) -> Any:
        windows = tf.gather(inputs, rows[:, None] + np.array(examples.input_rows))[..., None]
        wanted = tf.gather(outputs, rows[:, None] + np.array(examples.output_rows))
        return tf.reduce_mean(tf.square(model(windows) - wanted))

    def descend(batches: Any) -> None:
        def step(at: Any) -> Any:
            with tf.GradientTape() as tape:
                error = loss(batches[at])
            optimiser.apply(tape.gradient(error, model.trainable_variables), model.trainable_variables)
            return [at + 1]

        tf.while_loop(lambda at: at < batches.shape[0], step, [0], parallel_iterations=1)

    # Many steps go into one call, since a call costs more than a step. XLA's CPU convolutions are 5 to 10 times slower.
    compiled_descend, compiled_loss = (tf.function(work, autograph=False) for work in (descend, loss))
    patience = schedule.patience or max(schedule.steps // 4, 4 * _STEPS_PER_CHECK)
    done, best_step, best_loss, best_weights = 0, 0, np.inf, None
    while done < schedule.steps and done - best_step < patience:
        steps = min(_STEPS_PER_CHECK, schedule.steps - done)
        compiled_descend(tf.constant(rng.choice(training, (steps, schedule.batch_size))))
        done += steps
        advance(done / schedule.steps)
        if (error := float(compiled_loss(tf.constant(validation)))) < best_loss:
            best_step, best_loss, best_weights = done, error, model.get_weights()
    if best_weights is not None:
        model.set_weights(best_weights)
    return done


def _keras_estimates(model: Any, examples: Examples, rows: Integers) -> Floats:
    """(row, output row), standardised."""
    batches = np.array_split(rows, len(rows) // 2048 + 1)
    scaled = np.concatenate([model(examples.inputs[b[:, None] + examples.input_rows][..., None]) for b in batches])
    estimates: Floats = scaled.astype(float) * examples.scale[-1] + examples.offset[-1]
    return estimates


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))
