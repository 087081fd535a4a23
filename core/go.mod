module github.com/onceguard/onceguard/core

go 1.26.0
