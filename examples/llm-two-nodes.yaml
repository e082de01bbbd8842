# yaml-language-server: $schema=../docs/stack.schema.json
# A model of 65 GB, too large for one GPU of 48 GB. Each of its two replicas is split by layers over two pods with one
# such GPU. An update needs two more GPUs while it lasts.
# NOT RUN: this config validates and passes the prod policies, but has never been deployed.
config:
  rayservice:services:
    chat:
      labels: {team: assistants, cost-center: research}
      image: rayproject/ray-llm:2.61.0-py312-cu130
      serve:
        applications:
          - name: llm
            import_path: ray.serve.llm:build_openai_app
            args:
              llm_configs:
                - model_loading_config: {model_id: qwen, model_source: Qwen/Qwen2.5-32B-Instruct}
                  engine_kwargs: {pipeline_parallel_size: 2, max_model_len: 8192}
            deployments:
              # In an eviction, a stream has graceful_shutdown_timeout_s to end.
              - name: LLMServer:qwen
                autoscaling_config: {min_replicas: 2, max_replicas: 2}
                graceful_shutdown_timeout_s: 180
              - name: OpenAiIngress
                autoscaling_config: {min_replicas: 2, max_replicas: 4, target_ongoing_requests: 100}
                graceful_shutdown_timeout_s: 180
      head: {cpu: 2, memory: 8Gi}
      workers:
        gpu: {replicas: 4, cpu: 6, memory: 36Gi, gpu: 1}
      cache: {size: 200Gi, storageClass: shared-files}   # a class of yours that offers ReadWriteMany
      tls: true
      ingress: {host: chat.example.com, tlsSecret: chat-tls}
      rollout:
        strategy: rolling
        maxSurge: 2         # one replica's pods
        readyTimeout: 45m   # the first generation downloads the weights
        drainTimeout: 15m   # an evicted pod waits for its replica's replacement to load
        bake: 5m
        checks:
          - path: /v1/chat/completions
            method: POST
            json:
              model: qwen
              messages: [{role: user, content: "What is the capital of France? Answer in one word."}]
              temperature: 0
              max_tokens: 8
            expect: {contains: Paris}
