// Grafana's type for a dashboard leaves each panel's options open. This closes them with the panels' own types.
import type { Dashboard, FieldConfig, FieldConfigSource, GraphFieldConfig, Panel, RowPanel } from "@grafana/schema";
import type { Options as Stat } from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type { Options as Graph } from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";
import type { Options as Table } from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type { FieldConfig as XYField, Options as XY } from "@grafana/schema/dist/esm/raw/composable/xychart/panelcfg/x/XYChartPanelCfg_types.gen";

// JSON holds an enum's value, not its member.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type Typed<Name, Options, Custom> = Omit<Panel, "type" | "options" | "fieldConfig" | "targets"> & {
  type: Name;
  options: Partial<Options>;
  targets: { refId: string; expr: string; legendFormat?: string; format?: "table"; instant?: boolean; range?: boolean }[];
  fieldConfig: { defaults: Omit<FieldConfig, "custom"> & { custom?: Custom }; overrides: FieldConfigSource["overrides"] };
};
type Panels = (
  | RowPanel
  | Typed<"stat", Stat, never>
  | Typed<"table", Table, never>
  | Typed<"timeseries", Graph, GraphFieldConfig>
  // Without a pluginVersion, Grafana migrates the options as if they had the panel's old format.
  | (Typed<"xychart", XY, XYField> & { pluginVersion: string })
)[];
type Checked = Json<Omit<Dashboard, "panels"> & { panels: Panels }>;
