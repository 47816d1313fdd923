version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    staticcheck:
      dot-import-whitelist: [github.com/callboard/callboard/internal/test/harness]
    misspell:
      ignore-rules: [cancelled]
  exclusions:
    presets: [std-error-handling]
    rules:
      # An actor's method returns an error whether or not it can fail.
      - path: ^(examples|internal/test/e2e)/
        linters: [unparam]
        text: "\\(error\\) is always nil"
      # Test fixtures need no doc comments.
      - path: _test\.go
        linters: [revive]
        text: "^(exported|package-comments):"
      # End-to-end tests read as scripts with the harness's verbs unqualified.
      - path: (internal/test/e2e|bench)/.*_test\.go
        linters: [revive]
        text: "^dot-imports:"
      # These are called through the constraint Table, which the linter does not follow.
      - path: ^batching/
        linters: [unused, unparam]
        text: "(typeOf|concat|widen) is unused|concat - result"
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/callboard/callboard]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
