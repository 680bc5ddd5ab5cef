from urllib.parse import parse_qsl

import uvicorn
from fastapi import FastAPI, Header, Request
from fastapi.responses import PlainTextResponse, Response, StreamingResponse
from serving import OPTIONS, ROWS, listen, ticks
from weir_client.asgi import WeirMiddleware

app = FastAPI()
app.add_middleware(WeirMiddleware, **OPTIONS)


@app.post("/login")
async def login(request: Request):
    is_json = request.headers["Content-Type"].startswith("application/json")
    fields = await request.json() if is_json else dict(parse_qsl((await request.body()).decode()))
    return PlainTextResponse(f"{fields.get('account')} {fields.get('password')}")


@app.get("/stream")
async def stream():
    return StreamingResponse(ticks())


@app.get("/{name}")
async def rows(x_status: int = Header(200)):
    return Response(ROWS, x_status, {"X-Rows": "5"}, "application/json")


config = uvicorn.Config(app, log_level="warning", proxy_headers=False, timeout_keep_alive=600)
uvicorn.Server(config).run([listen()])
