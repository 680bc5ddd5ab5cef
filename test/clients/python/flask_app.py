from flask import Flask, Response, request
from serving import OPTIONS, ROWS, serve_wsgi, ticks
from weir_client.wsgi import WeirMiddleware

app = Flask(__name__)
app.wsgi_app = WeirMiddleware(app.wsgi_app, **OPTIONS)


@app.post("/login")
def login():
    fields = request.json if request.is_json else request.form
    return Response(f"{fields.get('account')} {fields.get('password')}", mimetype="text/plain")


@app.get("/stream")
def stream():
    return Response(ticks())


@app.get("/<name>")
def rows(name):
    return Response(ROWS, int(request.headers.get("X-Status", 200)), {"X-Rows": "5"}, "application/json")


serve_wsgi(app)
