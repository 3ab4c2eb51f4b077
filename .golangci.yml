version: "2"

run:
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - godox
    - intrange
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errorlint:
      errorf: false # %v is how a cause is kept out of an error's identity
    gocognit:
      min-complexity: 35
    gocritic:
      disabled-checks: [appendAssign, ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
  exclusions:
    rules:
      # A deferred Close is for what was only read, or has failed already. Any other must be checked.
      - linters: [errcheck]
        source: '^\s*defer .*Close\('
      - linters: [errcheck]
        text: 'fmt\.Fprint'
      - linters: [errcheck]
        path: (_test\.go$|^test/)
        text: Close
      # Inside internal/, a name that explains itself needs no comment.
      - linters: [revive]
        path: (^|/)internal/
        text: "^exported:"

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
