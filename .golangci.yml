version: "2"

run:
  tests: true
  timeout: 10m

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - errorlint
    - misspell
    - unconvert
  exclusions:
    generated: disable

formatters:
  enable:
    - gofmt
  exclusions:
    generated: disable

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
