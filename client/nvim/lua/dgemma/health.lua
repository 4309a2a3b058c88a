-- :checkhealth dgemma
local daemon = require("dgemma.daemon")
local printable = require("dgemma.text").printable

local M = {}

local PATIENCE_MS = 3000

local function ask_status()
    local failure, status
    local cancel = daemon.request("status", {}, function(...)
        failure, status = ...
    end)
    vim.wait(PATIENCE_MS, function()
        return (failure or status) ~= nil
    end, 10)
    cancel()
    return status, failure and failure.message or ("the daemon gave no answer in %d ms"):format(PATIENCE_MS)
end

function M.check()
    vim.health.start("dgemma")
    if vim.fn.has("nvim-0.10") == 0 then
        return vim.health.error("Neovim 0.10 or later is required")
    end
    local status, problem = ask_status()
    if not status then
        return vim.health.error(printable(problem), "Run `dgemma doctor` in a shell.")
    end
    vim.health.ok(
        printable(("dgemmad %s at %s is %s"):format(status.daemon_version, daemon.peer(), status.state))
    )
    if status.demo then
        vim.health.warn(
            "the model is the toy, which can neither complete code nor edit",
            "Run `dgemma pull`."
        )
    else
        vim.health.ok(printable(("the model is %s"):format(status.model)))
    end
    local complete = require("dgemma.complete")
    if not complete.automatic then
        vim.health.info("suggestions while typing are off: see :help dgemma-setup")
    end
    if complete.last_failure then
        vim.health.warn("the last suggestion failed: " .. printable(complete.last_failure))
    end
end

return M
