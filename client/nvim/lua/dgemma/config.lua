-- The options in force. `:help dgemma-options` describes them.
local M = {}

local DEFAULTS = {
    auto = true,
    debounce_ms = 75,
    max_tokens = 64,
    filetypes = {},
    keys = { accept = "<Tab>", accept_word = "<M-Right>", dismiss = "<C-]>" },
}
local WITHOUT_DEFAULT = { socket = "string", window = "number" }

M.options = DEFAULTS

local function check(name, value, kind)
    if not kind then
        error(("dgemma: unknown option %s"):format(name), 0)
    elseif type(value) ~= kind then
        error(("dgemma: %s must be a %s"):format(name, kind), 0)
    elseif kind == "number" and (value < 0 or value % 1 ~= 0) then
        error(("dgemma: %s must be a whole number, 0 or more"):format(name), 0)
    end
end

function M.set(options)
    for name, value in pairs(options) do
        check(name, value, DEFAULTS[name] ~= nil and type(DEFAULTS[name]) or WITHOUT_DEFAULT[name])
    end
    for action, key in pairs(options.keys or {}) do
        check("keys." .. action, key or "", DEFAULTS.keys[action] and "string")
    end
    M.options = vim.tbl_deep_extend("force", DEFAULTS, options)
end

return M
