# goreleaser release --snapshot --clean   builds every archive and .deb into dist/
version: 2
project_name: natslock

before:
  hooks:
    - sh -c 'test ! -e deploy/docker/.env || { echo "move deploy/docker/.env away, or its passwords would be packed"; exit 1; }'

builds:
  - main: ./cmd/natslock
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }} -X main.commit={{ .FullCommit }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    targets:
      - linux_amd64_v1
      - linux_arm64_v8.0
      - linux_arm_7
      - darwin_amd64_v1
      - darwin_arm64_v8.0

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    files: [README.md, docs, deploy]

nfpms:
  - formats: [deb]
    maintainer: The natslock project <natslock@example.invalid>
    description: Locks with leases, fair queues and fencing tokens, on NATS
    section: admin
    dependencies: [passwd]
    contents:
      - { src: deploy/systemd/natslock.service, dst: /usr/lib/systemd/system/natslock.service, file_info: { mode: 0644 } }
      - { src: deploy/one-box/natslock.env, dst: /etc/natslock/natslock.env, type: "config|noreplace", file_info: { mode: 0600 } }
      - { src: deploy, dst: /usr/share/natslock/deploy, type: tree }
      - { src: docs, dst: /usr/share/doc/natslock, type: tree }
    scripts:
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm

changelog: { disable: true }
release: { disable: true }
