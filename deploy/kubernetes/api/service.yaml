apiVersion: v1
kind: Service
metadata:
  name: natslock-api
spec:
  selector: { app.kubernetes.io/name: app }
  ports:
    - { name: http, port: 7480, targetPort: 7480 }
