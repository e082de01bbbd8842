config:
  rayservice:services:
    hello:
      image: rayproject/ray:2.61.0
      code: examples/tutorial
      serve:
        applications:
          - {name: hello, route_prefix: /, import_path: "hello:app"}
      env:
        GREETING_LANGUAGE: en
      head: {cpu: 250m, memory: 3Gi}
      rollout:
        bake: 5s
        checks:
          - {path: "/?name=Ada", expect: {contains: Ada}}
