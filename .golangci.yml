version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
  exclusions:
    presets: [std-error-handling]
    rules:
      # staticcheck knows the tags of encoding/json only, and the record uses JSON v2.
      - {path: kvlock/internal/record/, linters: [staticcheck], text: "unknown `embed` tag option"}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
