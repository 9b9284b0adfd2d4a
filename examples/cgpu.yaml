# 3 GiB, in the syntax of Alibaba's cGPU.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ranker
spec:
  serviceName: ranker
  selector:
    matchLabels: {app: ranker}
  template:
    metadata:
      labels: {app: ranker}
    spec:
      containers:
        - name: server
          image: example.com/ranker:1
          resources:
            limits:
              aliyun.com/gpu-mem: 3
