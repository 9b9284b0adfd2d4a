nodes:
  - name: gpu-1
    gpus:
      - {model: NVIDIA A30, memoryMiB: 24576, reservedMiB: 318}
