"""The tutorial's client. It calls the Service about ten times a second, never retries, and prints each answer."""

import http.client
import time
import urllib.request

while True:
    try:
        with urllib.request.urlopen("http://hello-serve-svc:8000/", timeout=30) as response:
            print(response.read().decode(), flush=True)
    except (OSError, http.client.HTTPException) as error:
        print(f"LOST: {error}", flush=True)
    time.sleep(0.1)
