# Four teams share one card, each in the syntax that it already uses.
# `demo.aliquot.dev/allocates` tells the demo's process how much to try for.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  namespace: research
  annotations: {demo.aliquot.dev/allocates: 1536Mi}
spec:
  containers:
    - name: main
      image: example.com/notebook
      resources:
        limits: {nvidia.com/gpu: 0.1}
---
apiVersion: v1
kind: Pod
metadata:
  name: greedy
  namespace: interns
  annotations: {demo.aliquot.dev/allocates: 20Gi}
spec:
  containers:
    - name: main
      image: example.com/experiment
      resources:
        limits: {aliquot.dev/gpu-memory: 4Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: inference
  namespace: shop
  annotations: {demo.aliquot.dev/allocates: 5Gi}
spec:
  containers:
    - name: main
      image: example.com/inference
      resources:
        limits: {aliyun.com/gpu-mem: 6}
---
apiVersion: v1
kind: Pod
metadata:
  name: training
  namespace: vision
  annotations: {demo.aliquot.dev/allocates: 7Gi}
spec:
  containers:
    - name: main
      image: example.com/training
      resources:
        limits: {aliquot.dev/gpu-memory: 8Gi}
