"""What a watch on the API server sees of a namespace. One etcd numbers all changes, so versions give the order."""

import json
import subprocess
import threading

PATHS = {
    "pods": "/api/v1/namespaces/{}/pods",
    "services": "/api/v1/namespaces/{}/services",
    "slices": "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices",
}


class Watcher:
    def __init__(self, namespace):
        self._namespace, self._events, self._processes, self._threads = namespace, [], [], []

    def __enter__(self):
        for kind, path in PATHS.items():
            url = f"{path.format(self._namespace)}?watch=true&resourceVersion=0&timeoutSeconds=3600"
            process = subprocess.Popen(["kubectl", "get", "--raw", url], stdout=subprocess.PIPE, text=True)
            self._processes.append(process)
            self._threads.append(threading.Thread(target=self._read, args=(kind, process), daemon=True))
            self._threads[-1].start()
        return self

    def __exit__(self, *_):
        ended_early = [process.args for process in self._processes if process.poll() is not None]
        for process, thread in zip(self._processes, self._threads, strict=True):
            process.terminate()
            process.wait()
            thread.join()
        assert not ended_early

    def _read(self, kind, process):
        for line in process.stdout:
            event = json.loads(line)
            self._events.append(
                (int(event["object"]["metadata"]["resourceVersion"]), kind, event["type"], event["object"])
            )

    def _of(self, wanted):
        events = sorted(self._events, key=lambda event: event[0])
        return [(version, change, item) for version, kind, change, item in events if kind == wanted]

    def _pods(self, generation):
        return [
            (version, pod)
            for version, _, pod in self._of("pods")
            if pod["metadata"]["labels"].get("ray.io/cluster") == generation
        ]

    def all_ready(self, generation):
        """The version at which the last of its pods first was Ready."""
        first = {}
        for version, pod in self._pods(generation):
            conditions = {item["type"]: item["status"] for item in pod["status"].get("conditions", [])}
            first.setdefault(pod["metadata"]["name"], float("inf"))
            if conditions.get("Ready") == "True":
                first[pod["metadata"]["name"]] = min(version, first[pod["metadata"]["name"]])
        return max(first.values())

    def first_deleted(self, generation):
        return min(version for version, pod in self._pods(generation) if "deletionTimestamp" in pod["metadata"])

    def max_at_once(self, label, value):
        """Of the pods with this label, from their creation until they are gone, scheduled or not."""
        there, peak = set(), 0
        for _, change, pod in self._of("pods"):
            if pod["metadata"]["labels"].get(label) == value:
                ended = change == "DELETED" or pod["status"].get("phase") in ("Succeeded", "Failed")
                (there.discard if ended else there.add)(pod["metadata"]["name"])
                peak = max(peak, len(there))
        return peak

    def serve_service(self):
        return [
            (version, item["spec"])
            for version, _, item in self._of("services")
            if item["metadata"]["name"] == "shop-serve-svc"
        ]

    def first_selected(self, generation):
        return min(
            version for version, spec in self.serve_service() if spec["selector"].get("ray.io/cluster") == generation
        )

    def ready_endpoints(self):
        """Their number after each change."""
        slices, counts = {}, []
        for _, change, item in self._of("slices"):
            if item["metadata"]["labels"]["kubernetes.io/service-name"] == "shop-serve-svc":
                ready = [entry for entry in item.get("endpoints") or [] if entry["conditions"]["ready"]]
                slices[item["metadata"]["name"]] = 0 if change == "DELETED" else len(ready)
                counts.append(sum(slices.values()))
        return counts
