version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - gosec
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - sloglint
    - thelper
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      rules:
        core:
          list-mode: strict
          files: ["**/core/**"]
          allow: [$gostd, github.com/onceguard/onceguard/core]
    exhaustive:
      default-signifies-exhaustive: true
    gosec:
      excludes:
        - G115 # Stamps and hashes are converted between signed and unsigned on purpose.
        - G404 # math/rand/v2 is ChaCha8, seeded by the system; tokens need only be unique.
    thelper:
      test:
        begin: false # A test body that is passed to a fixture is not a helper.
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # These start the programs, and read the files, that they themselves name.
      - path: (_test\.go|internal/testbed/.*|bench/.*)$
        linters: [gosec]
        text: G(204|304|702|703)

formatters:
  enable: [gofumpt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
