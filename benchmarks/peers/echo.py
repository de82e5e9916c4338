"""The limit's first part: a WebSocket on uvicorn that sends each message back. Usage: echo.py PORT"""

import sys

import uvicorn


async def echo(scope, receive, send):
    await receive()
    await send({"type": "websocket.accept"})
    while (message := await receive())["type"] == "websocket.receive":
        await send({"type": "websocket.send", "bytes": message["bytes"]})


uvicorn.run(echo, port=int(sys.argv[1]), lifespan="off", ws_per_message_deflate=False, log_level="warning")
