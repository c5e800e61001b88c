"""The functions behind the commands, which `import cltool` offers."""
