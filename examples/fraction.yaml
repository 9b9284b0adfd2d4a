# A tenth of a card's memory: 2304 MiB of an A30.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: captioner
spec:
  selector:
    matchLabels: {app: captioner}
  template:
    metadata:
      labels: {app: captioner}
    spec:
      containers:
        - name: server
          image: example.com/captioner
          resources:
            limits:
              memory: 1Gi
              nvidia.com/gpu: 0.1
