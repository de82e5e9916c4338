"""The plain build, as a yardstick: JSON frames, Redis lists for the window, and a window for each row.

It runs the same graph on the same server and Redis settings as the service, for one failed channel and nothing else.

Usage: plain.py BUNDLE REDIS_URL PORT
"""

import sys
from pathlib import Path

import numpy as np
import redis.asyncio
import uvicorn
from fastapi import FastAPI, WebSocket

from vsensor.models.card import Card
from vsensor.models.sessions import open_graph

bundle, redis_url, port = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
card = Card.model_validate_json((bundle / "card.json").read_bytes())
network, graph = card.networks[0], open_graph((bundle / "network-0.onnx").read_bytes())
columns = [card.names.index(name) for name in [*network.references, network.target]]
mean, std = np.array(card.scaling.mean)[columns], np.array(card.scaling.std)[columns]
store, app = redis.asyncio.Redis.from_url(redis_url), FastAPI()


async def roll(pipeline, stream, samples, rows):
    for name, values in samples.items():
        if None not in values:
            pipeline.rpush(f"{stream}:{name}", *values)
            pipeline.ltrim(f"{stream}:{name}", -rows - network.history, -1)
    for name in network.references:
        pipeline.lrange(f"{stream}:{name}", 0, -1)
    return np.array((await pipeline.execute())[-len(network.references) :], float).T


@app.websocket("/v1/streams/{stream}/ingest")
async def ingest(socket: WebSocket, stream: str):
    await socket.accept()
    async for frame in socket.iter_json():
        rows = len(frame["samples"][network.target])
        async with store.pipeline() as pipeline:
            signals = (await roll(pipeline, stream, frame["samples"], rows) - mean[:-1]) / std[:-1]
        signals = np.pad(signals, ((rows + network.history - len(signals), 0), (0, 0)), "edge")
        windows = np.array([signals[at : at + network.history].T for at in range(rows)], np.float32)
        values = (graph(windows[:, :, None]).ravel() * std[-1] + mean[-1]).tolist()
        await store.rpush(f"{stream}:results", *values)
        await socket.send_json({"index": frame["index"], "channels": {network.target: {"value": values}}})


uvicorn.run(app, port=port, ws_per_message_deflate=False, log_level="warning")
