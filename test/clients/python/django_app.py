import json

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from serving import OPTIONS, ROWS, serve_wsgi, ticks
from weir_client.wsgi import WeirMiddleware

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="test", DATA_UPLOAD_MAX_MEMORY_SIZE=None)


def login(request):
    fields = json.loads(request.body) if request.content_type == "application/json" else request.POST
    return HttpResponse(f"{fields.get('account')} {fields.get('password')}", "text/plain")


def stream(request):
    return StreamingHttpResponse(ticks())


def rows(request, name):
    return HttpResponse(ROWS, "application/json", int(request.headers.get("X-Status", 200)), headers={"X-Rows": "5"})


urlpatterns = [path("login", login), path("stream", stream), path("<name>", rows)]

serve_wsgi(WeirMiddleware(get_wsgi_application(), **OPTIONS))
