# An always-on service. Batch work makes way only while it uses CPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: frontend
spec:
  selector:
    matchLabels:
      app: frontend
  template:
    metadata:
      labels:
        app: frontend
        k3sprio.io/role: priority
      annotations:
        k3sprio.io/active-when: busy
    spec:
      containers:
        - name: httpd
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [httpd, -f, -p, "8080", -h, /tmp]
          ports:
            - containerPort: 8080
          readinessProbe:
            tcpSocket: { port: 8080 }
          resources:
            requests: { cpu: 250m, memory: 64Mi }
