config:
  placement: spread
nodes:
  - name: small-1
    cpu: 16
    memory: 64Gi
    labels: {pool: inference}
    gpus:
      - {model: Tesla T4, memoryMiB: 15360, reservedMiB: 388, count: 2}
  - name: large-1
    cpu: 96
    memory: 768Gi
    labels: {pool: training}
    taints:
      - {key: nvidia.com/gpu, effect: NoSchedule}
    gpus:
      - {model: NVIDIA A100-SXM4-80GB, memoryMiB: 81920, reservedMiB: 869, count: 4}
