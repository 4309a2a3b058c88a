-- The public functions. `:help dgemma-lua` describes them.
local complete = require("dgemma.complete")

local M = {
    suggest = complete.suggest,
    suggestion = complete.suggestion,
    accept = complete.accept,
    accept_word = complete.accept_word,
    dismiss = complete.dismiss,
}

function M.setup(options)
    local config = require("dgemma.config")
    complete.dismiss()
    config.set(options or {})
    complete.automatic = config.options.auto
end

return M
