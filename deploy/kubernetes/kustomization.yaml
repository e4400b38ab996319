# Name your images and your NATS cluster here, make the secret, and apply:
#   kubectl create secret generic natslock --from-literal=password=...
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
# components: [api]  # turns on the HTTP API and its page; see api/kustomization.yaml
images:
  - { name: natslock, newName: registry.example.com/natslock, newTag: "1.0.0" }
  - { name: app, newName: registry.example.com/app, newTag: "1.0.0" }
configMapGenerator:
  - name: natslock
    literals:
      - NATSLOCK_NATS_URL=nats://nats:4222
      - NATSLOCK_NATS_USER=sidecar
      - NATSLOCK_NATS_INBOX_PREFIX=_INBOX.sidecar
      - NATSLOCK_REPLICAS=3
